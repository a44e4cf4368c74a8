"""Claims jobs, hands them to runners and records what becomes of them. It runs none of the user's code."""
