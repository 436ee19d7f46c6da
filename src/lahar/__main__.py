from lahar.cli import main

main()
