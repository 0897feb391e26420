from gandensity.cli.app import main

main()
