"""Every setting, declared once with its default, range and help. The library, the options and config files share it."""
