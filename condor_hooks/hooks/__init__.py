"""The entry points of the starter hooks that earlier versions of `configure` installed."""
