"""What nodes tell the head: their greetings, their heartbeats and the results of attempts."""
