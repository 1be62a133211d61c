"""The terminal and the wording that `why` and `report` share."""
