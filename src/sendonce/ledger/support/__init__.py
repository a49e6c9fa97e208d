"""What an operator can see and do. The API, the console and the command line all call these."""
