"""What a report says, as documents that any format can write."""
