from npucompat.cli import main

raise SystemExit(main())
