"""What every part needs: errors, the console, threads and processes."""
