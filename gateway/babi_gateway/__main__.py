from babi_gateway.cli import main

main(prog_name="babi")
