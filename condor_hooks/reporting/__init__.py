"""Reading verdicts back: the parts of `why` and `report`. The supervisor never loads this."""
