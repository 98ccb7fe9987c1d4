"""What every model shares: results, input checks, row sums, lanes, loops and derivatives."""
