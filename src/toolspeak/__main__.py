from toolspeak.cli import main

main(prog_name="toolspeak")
