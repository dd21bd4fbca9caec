from topla_lc.cli import main

main()
