"""Files that survive a crash, on Linux and on Windows."""
