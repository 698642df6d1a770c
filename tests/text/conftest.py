from grammars import grammars  # noqa: F401
