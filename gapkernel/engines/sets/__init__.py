"""The kernel that counts the subsets which two sets share."""
