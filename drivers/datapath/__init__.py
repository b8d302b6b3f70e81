"""The datapaths of the L2 agent."""
