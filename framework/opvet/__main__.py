from opvet.cli import main

main()
