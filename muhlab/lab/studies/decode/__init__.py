"""What the decode-step notebook needs beside the kernels: the plain operations that they replace, and a clock."""
