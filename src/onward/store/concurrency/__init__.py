"""What holds a job back for the sake of others: limits, rates, locks and a schedule's overlap."""
