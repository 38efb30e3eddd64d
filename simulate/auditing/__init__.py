"""Which clients look wrong. A careful attacker does not."""
