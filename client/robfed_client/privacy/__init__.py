"""What may leave a site. Everything that does passes `gate.Gate`."""
