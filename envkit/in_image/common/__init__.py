"""Rules that envkit and the code in the other folders both need."""
