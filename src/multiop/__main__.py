from multiop.cli import main

main()
