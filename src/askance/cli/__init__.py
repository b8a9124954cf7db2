"""The command line: parse, call the library, print. Heavy imports wait inside commands, for a quick --help."""
