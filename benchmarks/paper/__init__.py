"""The experiments of DeepXplore (Pei, Cao, Yang and Jana, SOSP 2017), on MNIST."""
