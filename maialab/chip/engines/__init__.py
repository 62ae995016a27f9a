"""What each instruction does and costs: `compute` on the tensor and vector units, and copies by `dma`."""
