"""What any program needs: errors, names, arithmetic on arrays, files and tables of text."""
