"""The report's plots, drawn by matplotlib without a display."""

import logging

# Under cron, with no home directory or font cache, importing matplotlib would log warnings.
logging.getLogger("matplotlib").setLevel(logging.ERROR)
