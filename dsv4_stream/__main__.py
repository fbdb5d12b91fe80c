import sys

from dsv4_stream.cli.main import main

sys.exit(main())
