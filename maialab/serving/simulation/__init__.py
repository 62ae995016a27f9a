"""The request-level `simulator`: each replica's `engine`, a `router` over them, and a `deployment` of pools."""
