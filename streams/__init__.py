"""What a user describes, and what each step does. No network and no clock."""
