from robfed.cli import main

main()
