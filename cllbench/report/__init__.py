"""Tables, figures and the HTML page. Reads stored results, and trains nothing."""
