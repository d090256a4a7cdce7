from deepbelief.cli import main

main()
