"""The calendar as a picture: hosts down, time across."""
