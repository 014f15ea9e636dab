"""The device, the processes of a job, the console, random draws and output folders."""
