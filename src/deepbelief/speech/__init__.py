"""Audio, time-aligned labels, Kaldi archives and Viterbi decoding."""
