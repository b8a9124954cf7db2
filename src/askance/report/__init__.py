"""Results in, one offline HTML page out."""
