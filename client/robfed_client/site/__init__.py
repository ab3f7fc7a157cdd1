"""A real site on its own machine: it joins one run, or stays for one plan after another."""
