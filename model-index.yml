Collections:
- Name: CycleMLP
  Paper:
    Title: 'CycleMLP: A MLP-like Architecture for Dense Prediction'
- Name: T2T-ViT
  Paper:
    Title: 'Tokens-to-Token ViT: Training Vision Transformers from Scratch on ImageNet'
Import:
- configs/cls/metafile.yml
- configs/cls/ablations/metafile.yml
- configs/demo/metafile.yml
- configs/det/metafile.yml
- configs/det/ablations/metafile.yml
- configs/seg/metafile.yml
- configs/seg/ablations/metafile.yml
