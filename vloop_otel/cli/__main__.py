from vloop_otel.cli import main

main()
