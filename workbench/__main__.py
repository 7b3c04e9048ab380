import io
import sys

from workbench.cli.main import main

if isinstance(sys.stdout, io.TextIOWrapper):
    sys.stdout.reconfigure(errors="backslashreplace")  # a terminal may not know µ, or a letter of a kernel's name
sys.exit(main())
