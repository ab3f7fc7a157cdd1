"""The default defence's chain of steps. It is common, so that attackers can rehearse against it."""
