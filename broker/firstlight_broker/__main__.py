from firstlight_broker.cli import main

main()
