"""A federation across machines: kits, their certificates, and the processes that use them."""
