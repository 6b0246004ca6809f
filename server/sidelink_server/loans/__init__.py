"""Moving samples between devices: the coordinator and its ledger."""
