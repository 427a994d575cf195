"""What a node and the coordinator share: messages, manifest, signing, sealing, limits, errors. No I/O."""
