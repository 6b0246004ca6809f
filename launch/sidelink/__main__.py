from sidelink.cli import main

main()
