from anomcli.cli.main import main

main()
