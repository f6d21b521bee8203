/* What the emulator lacks of a real host: an error that the device reports late and keeps. */
int device_error;

int aclrtSynchronizeStream(void) { return device_error; }
int aclrtSynchronizeStreamWithTimeout(void) { return device_error; }
int aclrtSynchronizeDevice(void) { return device_error; }
int aclrtSynchronizeDeviceWithTimeout(void) { return device_error; }
