import sys

from kuberemedy.cli import main

sys.exit(main())
