_base_ = ['./pointcnn_scanobjectnn-objonly.py']

train_dataloader = dict(dataset=dict(variant='PB_T50_RS'))
val_dataloader = test_dataloader = train_dataloader
