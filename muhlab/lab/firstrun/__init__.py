"""The first run on a new card: the probe, the self-test and their archive. Only child processes touch the card."""
